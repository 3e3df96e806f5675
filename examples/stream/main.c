/* Filters raw float32 samples from stdin to stdout, a chunk at a time, and writes as many as it reads. */
#include <stdio.h>
#include <string.h>

#include "effect.h"

int main(void) {
  static _Alignas(max_align_t) char state[EFFECT_STATE_BYTES];
  static char workspace[EFFECT_WORKSPACE_BYTES];
  float in[EFFECT_FEED_AUDIO_STEPS], out[EFFECT_FETCH_WET_STEPS];
  size_t early = EFFECT_FETCH_WET_DELAY, owed = 0;

  effect_reset(state);
  for (;;) {
    /* After the last sample, silence pushes out what the delay holds back. */
    memset(in, 0, sizeof in);
    owed += fread(in, sizeof *in, EFFECT_FEED_AUDIO_STEPS, stdin);
    if (!owed) return ferror(stdin) || fflush(stdout) ? 1 : 0;
    if (effect_run(in, out, state, workspace) != TFCOMPILE_OK) return 1;

    size_t skipped = early < EFFECT_FETCH_WET_STEPS ? early : EFFECT_FETCH_WET_STEPS;
    size_t count = EFFECT_FETCH_WET_STEPS - skipped < owed ? EFFECT_FETCH_WET_STEPS - skipped : owed;
    if (fwrite(out + skipped, sizeof *out, count, stdout) != count) return 1;
    early -= skipped;
    owed -= count;
  }
}

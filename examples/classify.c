#include <math.h>
#include <stdio.h>
#include "model.h"

static char workspace[MODEL_WORKSPACE_BYTES];
static int8_t image[MODEL_FEED_IMAGE_COUNT], scores[MODEL_FETCH_SCORES_COUNT];

int main(void) {
  for (int i = 0; i < MODEL_FEED_IMAGE_COUNT; i++)
    image[i] = (int8_t)(lrintf(0.5f / MODEL_FEED_IMAGE_SCALE) + MODEL_FEED_IMAGE_ZERO_POINT);
  if (model_run(image, scores, workspace) != TFCOMPILE_OK) return 1;
  for (int i = 0; i < MODEL_FETCH_SCORES_COUNT; i++)
    printf("%g\n", (scores[i] - MODEL_FETCH_SCORES_ZERO_POINT) * MODEL_FETCH_SCORES_SCALE);
  return 0;
}

/* Generated from "model.pb" by tfcompile-py for x86_64-unknown-linux-gnu (x86-64-v3). Edits will be lost.
 *
 * Link with the object of the same build, and with -lm. Arrays are row-major and need only their elements' alignment.
 * Outputs must not overlap each other or any input. The workspace needs no alignment and no setting up; calls that
 * run at the same time need one each, and a state each. Functions return TFCOMPILE_OK, or another code and no results.
 */
#ifndef TFCOMPILE_GENERATED_m_0123abcd_H_
#define TFCOMPILE_GENERATED_m_0123abcd_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define M_WORKSPACE_BYTES 256
#define M_STATE_BYTES 64
#define M_THREADS 1

#ifdef __cplusplus
extern "C" {
#endif

#ifndef TFCOMPILE_COMMON_
#define TFCOMPILE_COMMON_
enum {
  TFCOMPILE_OK = 0,
  TFCOMPILE_UNSUPPORTED_CPU = 1,
  TFCOMPILE_BAD_ARGUMENT = 2,
  TFCOMPILE_SELFTEST_FAILED = 3
};

/* parallel_for runs task(data, i) once for each i below count, on any threads, and returns when all have finished. */
typedef struct tfcompile_pool {
  void (*parallel_for)(void *context, int32_t count, void (*task)(void *data, int32_t index), void *data);
  void *context;
} tfcompile_pool;
#endif

/* The object's own entry points. Their names change with each build, so a stale header or object fails to link. */
int32_t m_call_0123abcd(int32_t, int64_t, void *const *, void *, const tfcompile_pool *);
void m_reset_0123abcd(void *);

/* Gives the state its initial values. It holds M_STATE_BYTES, aligned as by malloc, and may be copied. */
static inline void m_reset(void *state) { m_reset_0123abcd(state); }

/* Variable "memory" float32[16]. Read or set it between calls. */
static inline float *m_var_memory(void *state) {
  return (float *)(void *)((char *)state + 0);
}

/* The length of each array. */
#define M_FEED_MFCC_COUNT 490
#define M_FETCH_SCORES_COUNT 12
#define M_FETCH_HITS_COUNT 12

/* Runs the model. */
static inline int m_run(
    const float *feed_mfcc, /* "input/mfcc:0" float32[1,49,10] */
    float *fetch_scores,    /* "scores:0" float32[1,12] */
    int64_t *fetch_hits,    /* "Where:0" int64[<=12] */
    int64_t *shape_hits,    /* receives the true shape of fetch_hits, as int64[1] */
    void *state,            /* set up by m_reset */
    void *workspace         /* M_WORKSPACE_BYTES */
) {
  void *const buffers[] = {
      (void *)(uintptr_t)feed_mfcc,
      (void *)(uintptr_t)fetch_scores,
      (void *)(uintptr_t)fetch_hits,
      (void *)(uintptr_t)shape_hits,
      (char *)state + 0,
  };
  (void)state;
  return m_call_0123abcd(0, 1, buffers, workspace, NULL);
}

#ifdef __cplusplus
}
#endif

#endif

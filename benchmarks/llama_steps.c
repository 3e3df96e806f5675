/* llama.cpp's single step, without the structs that ctypes would have to mirror. */
#include <llama.h>

static void say_nothing(enum ggml_log_level level, const char *text, void *data) {}

struct llama_context *open_model(const char *path, int capacity, int threads) {
  llama_log_set(say_nothing, NULL);
  llama_backend_init();
  struct llama_model_params model = llama_model_default_params();
  model.n_gpu_layers = 0;
  struct llama_context_params context = llama_context_default_params();
  context.n_ctx = capacity;
  context.n_threads = context.n_threads_batch = threads;
  struct llama_model *loaded = llama_model_load_from_file(path, model);
  return loaded ? llama_init_from_model(loaded, context) : NULL;
}

const float *step(struct llama_context *context, llama_token token, int position) {
  llama_memory_seq_rm(llama_get_memory(context), 0, position, -1);
  return llama_decode(context, llama_batch_get_one(&token, 1)) ? NULL : llama_get_logits_ith(context, -1);
}

const char *features(void) { return llama_print_system_info(); }

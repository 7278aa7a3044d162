/* Compiled into the binding. */

#include <stdio.h>
#include <string.h>
#include "llama.h"

char logitgate_errors[1024];

/* llama.cpp returns only NULL or a number when a call fails, and logs the reason; this keeps its
 * error lines for our message and drops the rest of its log. They go to stderr too, because a CUDA
 * error aborts the process right after its line. */
static void keep_errors(enum ggml_log_level level, const char *text, void *unused) {
    if (level == GGML_LOG_LEVEL_ERROR) {
        fputs(text, stderr);
        strncat(logitgate_errors, text, sizeof logitgate_errors - strlen(logitgate_errors) - 1);
    }
}

void logitgate_capture_log(void) { llama_log_set(keep_errors, NULL); }

/* Returns the pooled hidden states, or NULL. After each call into C, a worker must wait for the GIL
 * while its core is idle, so this is one call and not four. */
float *logitgate_embed(struct llama_context *context, llama_token *tokens, int32_t count,
                       int32_t threads) {
    llama_set_n_threads(context, threads, threads);
    if (llama_encode(context, llama_batch_get_one(tokens, count)) != 0) return NULL;
    return llama_get_embeddings_seq(context, 0);
}

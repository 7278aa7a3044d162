/* Compiled into the binding. llama.cpp returns only NULL or a number when a call fails, and logs
 * the reason; this keeps its error lines for our message and drops the rest of its log. They go
 * to stderr too, because a CUDA error aborts the process right after its line. */

#include <stdio.h>
#include <string.h>
#include "llama.h"

char logitgate_errors[1024];

static void keep_errors(enum ggml_log_level level, const char *text, void *unused) {
    if (level == GGML_LOG_LEVEL_ERROR) {
        fputs(text, stderr);
        strncat(logitgate_errors, text, sizeof logitgate_errors - strlen(logitgate_errors) - 1);
    }
}

void logitgate_capture_log(void) { llama_log_set(keep_errors, NULL); }

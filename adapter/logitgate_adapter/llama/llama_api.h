/* The part of llama.cpp's C API that the adapter uses, in cffi's dialect.
 *
 * "..." leaves a layout or a value to the compiler, which takes it from the real headers. Keep to
 * calls that b10433, the oldest build in an AWS image, has.
 */

typedef int32_t llama_token;
typedef struct llama_memory_i *llama_memory_t;
typedef struct ggml_backend_device *ggml_backend_dev_t;
typedef struct ggml_backend_reg *ggml_backend_reg_t;

enum ggml_backend_dev_type { GGML_BACKEND_DEVICE_TYPE_GPU, GGML_BACKEND_DEVICE_TYPE_IGPU, ... };
enum llama_pooling_type { LLAMA_POOLING_TYPE_MEAN, ... };
enum gguf_type { GGUF_TYPE_STRING, ... };
enum llama_token_attr {
    LLAMA_TOKEN_ATTR_UNKNOWN, LLAMA_TOKEN_ATTR_CONTROL, LLAMA_TOKEN_ATTR_USER_DEFINED, ...
};

struct llama_model_params {
    ggml_backend_dev_t *devices;
    int32_t n_gpu_layers;
    bool use_extra_bufts;
    ...;
};
struct llama_context_params {
    uint32_t n_ctx, n_batch, n_ubatch, n_seq_max, n_outputs_max;
    int32_t n_threads, n_threads_batch;
    enum llama_pooling_type pooling_type;
    bool embeddings;
    ...;
};
struct llama_batch { int32_t n_tokens; llama_token *token; int8_t *logits; ...; };

const char *ggml_commit(void);
void ggml_backend_load_all_from_path(const char *folder);
size_t ggml_backend_reg_count(void);
ggml_backend_reg_t ggml_backend_reg_get(size_t index);
const char *ggml_backend_reg_name(ggml_backend_reg_t backend);
size_t ggml_backend_dev_count(void);
ggml_backend_dev_t ggml_backend_dev_get(size_t index);
enum ggml_backend_dev_type ggml_backend_dev_type(ggml_backend_dev_t device);
const char *ggml_backend_dev_description(ggml_backend_dev_t device);
ggml_backend_reg_t ggml_backend_dev_backend_reg(ggml_backend_dev_t device);
void llama_backend_init(void);
const char *llama_print_system_info(void);

struct gguf_init_params { bool no_alloc; ...; };
struct gguf_context *gguf_init_from_file(const char *path, struct gguf_init_params params);
void gguf_free(struct gguf_context *header);
int64_t gguf_get_n_kv(const struct gguf_context *header);
const char *gguf_get_key(const struct gguf_context *header, int64_t key);
enum gguf_type gguf_get_kv_type(const struct gguf_context *header, int64_t key);
const void *gguf_get_val_data(const struct gguf_context *header, int64_t key);
const char *gguf_get_val_str(const struct gguf_context *header, int64_t key);
enum gguf_type gguf_get_arr_type(const struct gguf_context *header, int64_t key);
size_t gguf_get_arr_n(const struct gguf_context *header, int64_t key);
const char *gguf_get_arr_str(const struct gguf_context *header, int64_t key, size_t item);

struct llama_model_params llama_model_default_params(void);
struct llama_model *llama_model_load_from_file(const char *path, struct llama_model_params params);
void llama_model_free(struct llama_model *model);
const char *llama_model_chat_template(const struct llama_model *model, const char *name);
int32_t llama_model_meta_val_str(const struct llama_model *model, const char *key, char *value,
                                 size_t size);
bool llama_model_has_encoder(const struct llama_model *model);
bool llama_model_has_decoder(const struct llama_model *model);
llama_token llama_model_decoder_start_token(const struct llama_model *model);
int32_t llama_model_n_embd_out(const struct llama_model *model);
int32_t llama_model_n_ctx_train(const struct llama_model *model);

const struct llama_vocab *llama_model_get_vocab(const struct llama_model *model);
int32_t llama_vocab_n_tokens(const struct llama_vocab *vocab);
const char *llama_vocab_get_text(const struct llama_vocab *vocab, llama_token token);
enum llama_token_attr llama_vocab_get_attr(const struct llama_vocab *vocab, llama_token token);
llama_token llama_vocab_bos(const struct llama_vocab *vocab);
llama_token llama_vocab_eos(const struct llama_vocab *vocab);
bool llama_vocab_get_add_bos(const struct llama_vocab *vocab);
bool llama_vocab_get_add_eos(const struct llama_vocab *vocab);
int32_t llama_tokenize(const struct llama_vocab *vocab, const char *text, int32_t bytes,
                       llama_token *tokens, int32_t capacity, bool add_special, bool parse_special);

struct llama_context_params llama_context_default_params(void);
struct llama_context *llama_init_from_model(struct llama_model *model,
                                            struct llama_context_params params);
void llama_free(struct llama_context *context);
uint32_t llama_n_ctx_seq(const struct llama_context *context);
uint32_t llama_n_ubatch(const struct llama_context *context);
int32_t llama_n_threads_batch(struct llama_context *context);
void llama_set_embeddings(struct llama_context *context, bool wanted);
llama_memory_t llama_get_memory(const struct llama_context *context);
void llama_memory_clear(llama_memory_t memory, bool data);
struct llama_batch llama_batch_get_one(llama_token *tokens, int32_t count);
int32_t llama_encode(struct llama_context *context, struct llama_batch batch);
int32_t llama_decode(struct llama_context *context, struct llama_batch batch);
void llama_synchronize(struct llama_context *context);
float *llama_get_logits_ith(struct llama_context *context, int32_t index);
float *llama_get_embeddings_ith(struct llama_context *context, int32_t index);
size_t llama_state_seq_get_size(struct llama_context *context, int32_t sequence);
size_t llama_state_seq_get_data(struct llama_context *context, uint8_t *to, size_t size,
                                int32_t sequence);
size_t llama_state_seq_set_data(struct llama_context *context, const uint8_t *from, size_t size,
                                int32_t sequence);

/* Defined in llama_glue.c. */
extern char logitgate_errors[1024];
void logitgate_capture_log(void);
float *logitgate_embed(struct llama_context *context, llama_token *tokens, int32_t count,
                       int32_t threads);

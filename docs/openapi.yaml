openapi: 3.1.0
info:
  title: logitgate decision server
  version: 0.2.0
  description: |
    The server that runs in a SageMaker endpoint's container and behind `logitgate serve`. It gives
    each option of a question a probability, and generates no text. server.md says how it behaves.

    SageMaker's `InvokeEndpoint` reaches only `POST /invocations`, and must be signed with AWS
    credentials. It wraps every error in a 424 `ModelError`, with the status in `OriginalStatusCode`
    and the body in `OriginalMessage`. The server itself checks no credentials.

    A body may have up to 1,048,576 bytes. It must be strict JSON in UTF-8, with no NaN, no repeated
    key, and no field that nests more than 32 levels deep. Any other path gets the response
    `NotFound`. Later releases may add fields, reasons and error codes to replies.
  license:
    name: Apache-2.0
    identifier: Apache-2.0
servers:
  - url: http://127.0.0.1:8080
    description: logitgate serve
security: []

paths:
  /invocations:
    post:
      operationId: invoke
      summary: Score rows, answer typed questions, or give features
      requestBody:
        required: true
        content:
          application/json:
            schema:
              oneOf:
                - $ref: "#/components/schemas/SingleRequest"
                - $ref: "#/components/schemas/GroupRequest"
                - $ref: "#/components/schemas/FeaturesRequest"
                - $ref: "#/components/schemas/SystemOneRequest"
                - $ref: "#/components/schemas/OpenAIRequest"
            example:
              decision: {id: t-1, name: route-ticket, state: I was charged twice this month.}
          application/jsonlines:
            schema:
              type: string
              description: For Batch Transform. It has up to 64 lines, and each is a `Row`.
      responses:
        "200":
          description: The reply that matches the kind of request.
          content:
            application/json:
              schema:
                oneOf:
                  - $ref: "#/components/schemas/SingleReply"
                  - $ref: "#/components/schemas/GroupReply"
                  - $ref: "#/components/schemas/FeaturesReply"
                  - $ref: "#/components/schemas/SystemOneReply"
                  - $ref: "#/components/schemas/OpenAIReply"
            application/jsonlines:
              schema:
                type: string
                description: It has a line for each row, which is a `Result` or a `LineError`.
        "400": {$ref: "#/components/responses/BadRequest"}
        "405": {$ref: "#/components/responses/MethodNotAllowed"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "415": {$ref: "#/components/responses/UnsupportedMediaType"}
        "422": {$ref: "#/components/responses/InvalidQuestion"}
        "499": {$ref: "#/components/responses/CallerLeft"}
        "500": {$ref: "#/components/responses/Failed"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /v1/systemone:
    post:
      operationId: systemOne
      summary: Answer typed questions about one state, as TypeSafe's System One API does
      description: "`logitgate serve` also reads a body with `Content-Encoding: zstd`."
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/SystemOneRequest"}
            example:
              state: I was charged twice this month.
              questions:
                money: {type: noul, instructions: "Is this about money?"}
      responses:
        "200":
          description: An answer to each question.
          headers:
            x-typesafe-request-id:
              description: A new random id.
              required: true
              schema: {type: string}
          content:
            application/json:
              schema: {$ref: "#/components/schemas/SystemOneReply"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "405": {$ref: "#/components/responses/MethodNotAllowed"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "415": {$ref: "#/components/responses/UnsupportedMediaType"}
        "422": {$ref: "#/components/responses/InvalidQuestion"}
        "499": {$ref: "#/components/responses/CallerLeft"}
        "500": {$ref: "#/components/responses/Failed"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /v1/decisions:
    post:
      operationId: openaiDecisions
      summary: Answer typed questions about one input, as OpenAI's Decisions API does
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/OpenAIRequest"}
            example:
              input: I was charged twice this month.
              questions:
                - {type: predicate, name: money, instructions: "Is this about money?"}
      responses:
        "200":
          description: An answer to each question.
          headers:
            x-request-id:
              description: A new random id.
              required: true
              schema: {type: string}
          content:
            application/json:
              schema: {$ref: "#/components/schemas/OpenAIReply"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "405": {$ref: "#/components/responses/MethodNotAllowed"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "415": {$ref: "#/components/responses/UnsupportedMediaType"}
        "422": {$ref: "#/components/responses/InvalidQuestion"}
        "499": {$ref: "#/components/responses/CallerLeft"}
        "500": {$ref: "#/components/responses/Failed"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /v1/models:
    get:
      operationId: listModels
      summary: Name the one model that the server has
      responses:
        "200":
          description: A list of one model.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/ModelList"}
        "405": {$ref: "#/components/responses/MethodNotAllowed"}

  /ping:
    get:
      operationId: ping
      summary: Say whether the engine works, however busy it is
      responses:
        "200": {$ref: "#/components/responses/Healthy"}
        "405": {$ref: "#/components/responses/MethodNotAllowed"}
        "503": {$ref: "#/components/responses/Unavailable"}
    post:
      operationId: pingByPost
      summary: Say whether the engine works, however busy it is
      responses:
        "200": {$ref: "#/components/responses/Healthy"}
        "405": {$ref: "#/components/responses/MethodNotAllowed"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /execution-parameters:
    get:
      operationId: executionParameters
      summary: Give the settings for Batch Transform
      responses:
        "200":
          description: The settings.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/ExecutionParameters"}
        "405": {$ref: "#/components/responses/MethodNotAllowed"}

  /metrics:
    get:
      operationId: metrics
      summary: Give the counters
      responses:
        "200":
          description: The counters, in Prometheus's text format.
          content:
            text/plain:
              schema: {type: string}
        "405": {$ref: "#/components/responses/MethodNotAllowed"}

components:
  responses:
    Healthy:
      description: The engine works.
      content:
        application/json:
          schema:
            type: object
            required: [status]
            properties:
              status: {type: string, const: ok}
    BadRequest:
      description: |
        The request is at fault.

        - `invalid_json`: The body is not strict JSON, or nests too deeply.
        - `invalid_request`: The request has the wrong shape, or took over 20 seconds to arrive.
        - `invalid_row`: A row has the wrong shape.
        - `invalid_text`: Some text is not valid UTF-8, or has over 8,192 characters in one word.
        - `unknown_decision`: The release has no decision of that name.
        - `not_learned`: The model is an embedding model, and has no head for this row.
        - `wrong_fields`: The state does not have the fields that the decision was made for.
      content: &error
        application/json:
          schema: {$ref: "#/components/schemas/Error"}
    NotFound:
      description: "`not_found`: The server has no such path."
      content: *error
    MethodNotAllowed:
      description: "`method_not_allowed`: The path does not take this method."
      content: *error
    TooLarge:
      description: |
        The request asks for too much. The server never truncates one.

        - `body_too_large`: The body has over 1 MiB.
        - `too_many_rows`: It has over 64 rows, lines or questions.
        - `too_many_tokens`: A prompt is over `max_prompt_tokens`, or all are over `max_request_tokens`.
        - `too_slow`: It could not finish in time even on an idle server.
      content: *error
    UnsupportedMediaType:
      description: "`unsupported_media_type`: The server cannot read this content type or encoding."
      content: *error
    InvalidQuestion:
      description: |
        `invalid_question`: A request with `questions` is malformed or has an attachment, or a
        question or the state does not fit the decision that is named.
      content: *error
    CallerLeft:
      description: "`caller_left`: The caller hung up, so only the log and the metrics show this."
      content: *error
    Failed:
      description: |
        The model failed on this request.

        - `non_finite_logits`: It gave a logit that is not a finite number.
        - `engine_failed`: llama.cpp or the server failed.
      content: *error
    Unavailable:
      description: |
        The same request may succeed later. These are the only errors that are `retryable`.

        - `overloaded`: The queue is full.
        - `deadline_exceeded`: The deadline passed while the request was in the queue.
        - `unavailable`: The instance is stopping, or its engine has died or hangs.
      content: *error

  schemas:
    # Requests
    SingleRequest:
      type: object
      required: [decision]
      additionalProperties: false
      properties:
        decision: {$ref: "#/components/schemas/Row"}
        deadline_ms: {$ref: "#/components/schemas/Deadline"}
    GroupRequest:
      type: object
      required: [decisions]
      additionalProperties: false
      properties:
        decisions:
          type: array
          description: Their ids must differ.
          minItems: 1
          maxItems: 64
          items: {$ref: "#/components/schemas/Row"}
        deadline_ms: {$ref: "#/components/schemas/Deadline"}
    FeaturesRequest:
      type: object
      required: [features]
      additionalProperties: false
      properties:
        features:
          type: array
          description: Their ids must differ. A prompted model needs each row's question.
          minItems: 1
          maxItems: 64
          items:
            oneOf:
              - $ref: "#/components/schemas/QuestionRow"
              - $ref: "#/components/schemas/BareRow"
        deadline_ms: {$ref: "#/components/schemas/Deadline"}
    Deadline:
      type: [number, "null"]
      description: The milliseconds that the caller will wait. The server's own limit also applies.
      exclusiveMinimum: 0
    Row:
      description: The server ignores any other key of a row.
      oneOf:
        - $ref: "#/components/schemas/QuestionRow"
        - $ref: "#/components/schemas/NamedRow"
    QuestionRow:
      type: object
      description: A question of the caller's own.
      required: [id, state, question, options]
      properties:
        id: {$ref: "#/components/schemas/Id"}
        state: {$ref: "#/components/schemas/State"}
        question: {type: string, minLength: 1}
        options:
          type: array
          description: Their ids must differ. Their order can change the answer.
          minItems: 2
          maxItems: 255
          items: {$ref: "#/components/schemas/Option"}
        layout: {$ref: "#/components/schemas/Layout"}
    NamedRow:
      type: object
      description: It takes its question, options and layout from a decision of the release.
      required: [id, state, name]
      not:
        anyOf: [required: [question], required: [options], required: [layout]]
      properties:
        id: {$ref: "#/components/schemas/Id"}
        state: {$ref: "#/components/schemas/State"}
        name: {$ref: "#/components/schemas/Id"}
        known_options:
          type: [array, "null"]
          description: The option ids that the caller can handle. Any other choice goes to review.
          items: {type: string}
        synthetic:
          type: boolean
          description: It marks a test's row, which neither the traffic guard nor an audit counts.
        skip_model:
          type: boolean
          default: true
          description: With false, the model reads the row however sure its words are.
      if: {required: [skip_model], properties: {skip_model: {const: false}}}
      then: {required: [synthetic], properties: {synthetic: {const: true}}}
    BareRow:
      type: object
      description: All that an embedding model needs for features.
      required: [id, state]
      not:
        anyOf: [required: [question], required: [options], required: [layout]]
      properties:
        id: {$ref: "#/components/schemas/Id"}
        state: {$ref: "#/components/schemas/State"}
        known_options:
          type: [array, "null"]
          description: It has no effect here.
          items: {type: string}
        synthetic: {type: boolean, description: It has no effect here.}
        skip_model: {type: boolean, description: It has no effect here.}
    Option:
      type: object
      required: [id, description]
      properties:
        id: {type: string, maxLength: 256}
        description: {type: string}
    Id: {type: string, minLength: 1, maxLength: 256}
    State:
      description: What to decide on.
      oneOf:
        - {type: string, minLength: 1}
        - {type: object, minProperties: 1}
        - {type: array, minItems: 1, items: {}}
    Layout:
      type: string
      description: What comes first in the prompt. Without it, a row is `state-first`.
      enum: [state-first, question-first]

    SystemOneRequest:
      type: object
      description: The server ignores other keys, but refuses attachments.
      required: [state, questions]
      properties:
        state:
          type: [string, object, array]
          description: What to decide on. It may be empty.
        questions:
          type: object
          description: The questions by name. A decision's name asks that decision; see frameworks.md.
          minProperties: 1
          maxProperties: 64
          additionalProperties:
            oneOf:
              - $ref: "#/components/schemas/NoulQuestion"
              - $ref: "#/components/schemas/ChoiceQuestion"
              - $ref: "#/components/schemas/ScoreQuestion"
        model: {description: The server has one model and ignores this.}
        deadline_ms: {$ref: "#/components/schemas/Deadline"}
        logitgate: {$ref: "#/components/schemas/RowSettings"}
    NoulQuestion:
      type: object
      description: It asks whether something is true, and needs instructions or a criterion.
      required: [type]
      properties:
        type: {type: string, const: noul}
        instructions: {$ref: "#/components/schemas/Wording"}
        criteria:
          type: [object, "null"]
          additionalProperties: false
          properties:
            "true": {$ref: "#/components/schemas/Wording"}
            "false": {$ref: "#/components/schemas/Wording"}
    ChoiceQuestion:
      type: object
      required: [type, criteria]
      properties:
        type: {type: string, const: choice}
        instructions: {$ref: "#/components/schemas/Wording"}
        criteria:
          type: object
          description: Each option's description, by its name.
          minProperties: 1
          maxProperties: 255
          additionalProperties: {$ref: "#/components/schemas/Wording"}
    ScoreQuestion:
      type: object
      required: [type, criteria]
      properties:
        type: {type: string, const: score}
        instructions: {$ref: "#/components/schemas/Wording"}
        criteria:
          type: array
          description: Each level's description, with the lowest first.
          minItems: 1
          maxItems: 255
          items: {$ref: "#/components/schemas/Wording"}
    Wording:
      type: [string, object, array, "null"]
      description: An object or an array is written into the prompt as JSON.
    RowSettings:
      type: object
      description: It applies to the row of each question that names a decision.
      additionalProperties: false
      properties:
        id:
          type: string
          description: The id to log. Without it, the server makes one up.
          minLength: 1
          maxLength: 256
        synthetic: {type: boolean, description: Whether the guard and audits leave the row out.}

    OpenAIRequest:
      type: object
      description: The server ignores other keys, but refuses attachments.
      required: [input, questions]
      properties:
        input:
          type: [string, array]
          description: A text, or OpenAI's messages. A decision takes one message, from the user.
        questions:
          type: array
          minItems: 1
          maxItems: 64
          items: {$ref: "#/components/schemas/OpenAIQuestion"}
        model: {description: The server has one model and ignores this.}
        deadline_ms: {$ref: "#/components/schemas/Deadline"}
        logitgate: {$ref: "#/components/schemas/RowSettings"}
    OpenAIQuestion:
      type: object
      required: [type]
      properties:
        name:
          type: [string, "null"]
          description: It is unique in the request. A decision's name asks that decision.
          maxLength: 256
        instructions: {$ref: "#/components/schemas/Wording"}
      oneOf:
        - required: [instructions]
          properties:
            type: {const: predicate}
            instructions: {type: [string, object, array], not: {enum: ["", [], {}]}}
        - required: [choices]
          properties:
            type: {const: choice}
            choices:
              type: array
              minItems: 1
              maxItems: 255
              items:
                type: object
                required: [value]
                properties:
                  value: {type: [string, boolean], maxLength: 256}
                  description: {type: [string, "null"]}
        - required: [levels]
          properties:
            type: {const: score}
            levels:
              type: array
              description: The lowest is first.
              minItems: 1
              maxItems: 255
              items:
                type: object
                required: [label]
                properties:
                  label: {type: string}
                  description: {type: [string, "null"]}

    # Replies
    SingleReply:
      type: object
      required: [result]
      properties:
        result: {$ref: "#/components/schemas/Result"}
    GroupReply:
      type: object
      required: [results, timing]
      properties:
        results:
          type: array
          description: One for each row, in order.
          items: {$ref: "#/components/schemas/Result"}
        timing: {$ref: "#/components/schemas/Timing"}
    Result:
      type: object
      required:
        [id, option_ids, probabilities, option_logits, temperature, answer_token_ids, input_tokens,
         reused_tokens, unknown_tokens, unknown_share, allowed_token_mass, full_vocab_argmax_id,
         prompt_sha256, prompt_version, layout, model, readout, probability_status,
         forward_seconds, total_seconds]
      dependentRequired:
        name:
          [choice, action, reason, confidence, margin, calibrated, spot_check, decision_version,
           policy_version]
        head: [name, familiarity, skipped_model]
      properties:
        id: {type: string, description: The row's id.}
        option_ids:
          type: array
          description: The next three lists are in this order.
          items: {type: string}
        probabilities:
          type: array
          description: A softmax over the options alone. These are not calibrated.
          items: {$ref: "#/components/schemas/Share"}
        option_logits:
          type: array
          description: The raw logit of each option's letter, or a learned decision's head's.
          items: {type: number}
        answer_token_ids:
          type: array
          description: The token of each option's letter.
          items: {type: integer}
        temperature: {type: number, description: What the logits were divided by.}
        input_tokens: {type: integer, description: The tokens in the prompt.}
        reused_tokens: {type: integer, description: Those of them that came from the cache.}
        unknown_tokens: {type: integer, description: Those that stand for unreadable text.}
        unknown_share:
          $ref: "#/components/schemas/Share"
          description: The share of the state's characters that the vocabulary cannot represent.
        allowed_token_mass:
          $ref: "#/components/schemas/Share"
          description: The probability of the options' letters, out of the whole vocabulary.
        full_vocab_argmax_id:
          type: [integer, "null"]
          description: The likeliest token of the whole vocabulary, if the model scores them all.
        prompt_sha256: {type: string, description: The hash of the prompt's whole text.}
        prompt_version: {$ref: "#/components/schemas/PromptVersion"}
        layout: {$ref: "#/components/schemas/Layout"}
        model: {$ref: "#/components/schemas/Model"}
        readout: {type: string, description: How the scores were read.}
        probability_status: {type: string, description: A warning that they are not calibrated.}
        forward_seconds: {type: number, description: The time that this row spent in the model.}
        total_seconds: {type: number, description: The time that the request spent in the server.}
        name:
          type: string
          description: The decision's name. Only a named decision has this and the fields below.
        choice: {type: string, description: The likeliest option.}
        action:
          type: string
          description: What to do with the choice.
          enum: [automate, review, abstain]
        reason:
          type: string
          description: Why it got that action. Only `certified` is automated.
          enum:
            [unknown_option, abstain_option, advisory, no_evidence, unlisted_hardware,
             not_certified, low_letter_mass, unreadable_state, unfamiliar_state, untested_option,
             below_threshold, traffic_shifted, certified]
        confidence:
          $ref: "#/components/schemas/Share"
          description: The probability of the choice.
        margin:
          $ref: "#/components/schemas/Share"
          description: Its lead over the second likeliest option.
        calibrated: {type: boolean, description: Whether a policy calibrated those two.}
        spot_check: {type: boolean, description: Whether a person should check this answer too.}
        decision_version: {type: string, description: "A hash of question, options and layout."}
        policy_version:
          type: [string, "null"]
          description: A hash of the policy, if there is one for this hardware.
        advisory:
          type: boolean
          const: true
          description: Only an advisory decision has this. It is never automated.
        head: {type: string, description: The checksum of a learned decision's head.}
        familiarity: {type: number, description: How like the head's own cases the state is.}
        skipped_model: {type: boolean, description: Whether the head answered from the words alone.}
    Model:
      type: object
      description: The identity of what answered.
      required:
        [name, source, revision, gguf, release, fingerprint, llama_cpp_build, image, hardware,
         backend, dtype, registered_backends, gpu_offload_requested, n_gpu_layers, threads,
         weights_repacked, vocab_size, reserved_prompt_token_count, max_prompt_tokens,
         max_request_tokens, context_tokens, decode_chunk, llama_cpp_python_version,
         transformers_version]
      properties:
        name: {type: string, description: The model's name in the manifest.}
        source: {type: string, description: Where its file came from.}
        revision: {type: [string, "null"], description: The commit of that source.}
        gguf:
          type: object
          required: [file, bytes, sha256]
          properties:
            file: {type: string}
            bytes: {type: integer}
            sha256: {type: string}
        release:
          type: string
          description: It changes with the model's entry, the image, a decision or its evidence.
        fingerprint: {type: string, description: It changes only when the logits may change.}
        llama_cpp_build: {type: string, description: The commit of llama.cpp.}
        image: {type: [string, "null"], description: "The container's image, if there is one."}
        hardware: {type: string, description: "The GPU's name, or the CPU's instruction sets."}
        backend: {type: string, const: llamacpp}
        dtype: {type: string, const: gguf-quantized}
        registered_backends:
          type: array
          description: The backends that llama.cpp has loaded.
          items: {type: string}
        gpu_offload_requested: {type: boolean, description: Whether the model is on a GPU.}
        n_gpu_layers: {type: integer, description: The layers that llama.cpp was told to put there.}
        threads: {type: integer, description: The CPU threads.}
        weights_repacked: {type: boolean, description: Whether llama.cpp may repack the weights.}
        vocab_size: {type: integer, description: The tokens in the vocabulary.}
        reserved_prompt_token_count: {type: integer, description: The control tokens among them.}
        max_prompt_tokens: {type: integer, description: The most tokens in one row's prompt.}
        max_request_tokens: {type: integer, description: The most tokens in one request.}
        context_tokens: {type: integer, description: The size of llama.cpp's context.}
        decode_chunk: {type: integer, description: The most tokens in one batch.}
        llama_cpp_python_version: {type: "null", description: The AWS sample has this field.}
        transformers_version: {type: "null", description: The AWS sample has this field.}
        serving_config:
          type: string
          description: The AWS sample's name for a single row or a group. Features come without it.
    Timing:
      type: object
      description: The work on a group. A prefix is the start of a prompt that others can share.
      required:
        [total_seconds, encode_seconds, queue_seconds, batch_size, prefix_tokens, prefill_seconds,
         replicate_seconds, suffix_forward_seconds, branch_state_bytes, true_suffix_tokens,
         padded_suffix_tokens, max_request_tokens, max_tokens_per_decision]
      properties:
        total_seconds: {type: number, description: The time that the request spent in the server.}
        encode_seconds: {type: number, description: The time to parse and tokenize it.}
        queue_seconds: {type: number, description: The time that it waited for its turn.}
        batch_size: {type: integer, description: The number of rows.}
        prefix_tokens: {type: integer, description: The length of the longest prefix.}
        prefill_seconds: {type: number, description: The time to decode prefixes.}
        replicate_seconds: {type: number, description: The time to save and restore them.}
        suffix_forward_seconds: {type: number, description: The time to decode the rest.}
        branch_state_bytes: {type: integer, description: The size of the largest restored prefix.}
        true_suffix_tokens: {type: integer, description: The tokens after the prefixes.}
        padded_suffix_tokens: {type: integer, description: "The same, as nothing is padded."}
        max_request_tokens: {type: integer, description: The most tokens in one request.}
        max_tokens_per_decision: {type: integer, description: The most tokens in one row's prompt.}
    FeaturesReply:
      type: object
      required: [features, model, prompt_version, learned]
      properties:
        features:
          type: array
          description: One for each row, in order.
          items: {$ref: "#/components/schemas/Features"}
        model: {$ref: "#/components/schemas/Model"}
        prompt_version: {$ref: "#/components/schemas/PromptVersion"}
        learned:
          type: array
          description: The names of the decisions that have a head.
          items: {type: string}
        fields:
          type: object
          description: >-
            The fields of each decision's state. An empty list means one text. A decision that is
            null or absent takes any state.
          additionalProperties: {type: [array, "null"], items: {type: string}}
    Features:
      type: object
      required: [id, features, letter_logits, unknown_share, input_tokens]
      properties:
        id: {type: string}
        features:
          type: string
          contentEncoding: base64
          description: A vector whose norm is 32,767, as little-endian 16-bit integers.
        letter_logits:
          type: array
          description: The logit of each option's letter.
          items: {type: number}
        unknown_share: {$ref: "#/components/schemas/Share"}
        input_tokens: {type: integer}
    PromptVersion:
      type: string
      enum: [direct-options-v1, direct-options-v2, native-v1, plain-v1, embedding-v1, embedding-v2]
    Share: {type: number, minimum: 0, maximum: 1}

    SystemOneReply:
      type: object
      required: [model, answers, usage]
      properties:
        model: {type: string, description: The model's name in the manifest.}
        answers:
          type: object
          description: The answers, by the names of the questions. No probability is calibrated.
          additionalProperties:
            oneOf:
              - $ref: "#/components/schemas/NoulAnswer"
              - $ref: "#/components/schemas/ChoiceAnswer"
              - $ref: "#/components/schemas/ScoreAnswer"
              - $ref: "#/components/schemas/RefusalAnswer"
        usage:
          type: object
          required: [input_tokens, output_tokens]
          properties:
            input_tokens: {type: integer}
            output_tokens: {type: integer, const: 0}
    NoulAnswer:
      type: object
      required: [type, noul]
      properties:
        type: {type: string, const: noul}
        noul:
          $ref: "#/components/schemas/Share"
          description: The probability of `true`.
        logitgate: {$ref: "#/components/schemas/Verdict"}
    ChoiceAnswer:
      type: object
      required: [type, choice, confidence, probabilities]
      properties:
        type: {type: string, const: choice}
        choice: {type: string, description: The likeliest option.}
        confidence: {type: number, description: How far it is from an all-way tie.}
        probabilities:
          type: object
          additionalProperties: {$ref: "#/components/schemas/Share"}
        logitgate: {$ref: "#/components/schemas/Verdict"}
    ScoreAnswer:
      type: object
      required: [type, score, confidence, legend, probabilities]
      properties:
        type: {type: string, const: score}
        score: {type: number, description: "The mean level, counted from 0."}
        confidence: {type: number, description: How tightly the levels gather at the likeliest.}
        legend:
          type: object
          description: Each level's description, by its number.
          additionalProperties: {$ref: "#/components/schemas/Wording"}
        probabilities:
          type: object
          additionalProperties: {$ref: "#/components/schemas/Share"}
    RefusalAnswer:
      type: object
      description: Pydantic AI gets this for an answer that is not automated, if it lists no `none`.
      required: [type, refusal, logitgate]
      properties:
        type: {type: string, const: refusal}
        refusal: {type: string, description: "The cause, and then the fix."}
        logitgate: {$ref: "#/components/schemas/Verdict"}
    Verdict:
      type: object
      description: |
        The fields of a decision's `Result`. The answer around it gives an automated choice a
        probability and a confidence of 1. Otherwise it is a refusal, or has even probabilities and
        a confidence of 0.
      required: [id, name, choice, action, reason, confidence, calibrated, spot_check]
      properties:
        id: {$ref: "#/components/schemas/Result/properties/id"}
        name: {$ref: "#/components/schemas/Result/properties/name"}
        choice: {$ref: "#/components/schemas/Result/properties/choice"}
        action: {$ref: "#/components/schemas/Result/properties/action"}
        reason: {$ref: "#/components/schemas/Result/properties/reason"}
        confidence: {$ref: "#/components/schemas/Result/properties/confidence"}
        calibrated: {$ref: "#/components/schemas/Result/properties/calibrated"}
        spot_check: {$ref: "#/components/schemas/Result/properties/spot_check"}

    OpenAIReply:
      type: object
      required: [model, answers, usage]
      properties:
        model: {type: string, description: The model's name in the manifest.}
        answers:
          type: array
          description: The answers, in the order of the questions. No probability is calibrated.
          items: {$ref: "#/components/schemas/OpenAIAnswer"}
        usage:
          type: object
          required:
            [input_tokens, input_tokens_details, output_tokens, output_tokens_details, total_tokens]
          properties:
            input_tokens: {type: integer}
            input_tokens_details:
              type: object
              properties:
                cached_tokens: {type: integer}
                cache_write_tokens: {type: integer, const: 0}
            output_tokens: {type: integer, const: 0}
            output_tokens_details:
              type: object
              properties:
                reasoning_tokens: {type: integer, const: 0}
            total_tokens: {type: integer}
    OpenAIAnswer:
      type: object
      required: [type, name]
      properties:
        type:
          type: string
          description: The question's type, or `refusal` if a decision's answer is not automated.
          enum: [predicate, choice, score, refusal]
        name: {type: [string, "null"]}
        probability:
          $ref: "#/components/schemas/Share"
          description: A predicate's probability of being true.
        choice: {type: [string, boolean], description: A choice's likeliest value.}
        score: {type: number, description: "A score's mean level, counted from 0."}
        confidence: {type: number, description: It is measured as in System One.}
        probabilities:
          type: array
          description: A choice's values or a score's levels, in the question's order.
          items:
            type: object
            required: [value, probability]
            properties:
              value: {type: [string, boolean, integer]}
              label: {type: string}
              probability: {$ref: "#/components/schemas/Share"}
        logitgate: {$ref: "#/components/schemas/Verdict"}
    ModelList:
      type: object
      required: [models]
      properties:
        models:
          type: array
          items:
            type: object
            required: [name, description, release_date]
            properties:
              name: {type: string}
              description: {type: string}
              release_date: {type: string, format: date, description: It is always today.}
    ExecutionParameters:
      type: object
      required: [BatchStrategy, MaxConcurrentTransforms, MaxPayloadInMB]
      properties:
        BatchStrategy: {type: string}
        MaxConcurrentTransforms: {type: integer}
        MaxPayloadInMB: {type: integer}

    # Errors
    Error:
      type: object
      required: [error, code, retryable]
      properties:
        error:
          description: |
            The cause, and then the fix. Its wording may change. It is an object only on
            `/v1/decisions`, as OpenAI's SDK expects.
          oneOf:
            - type: string
            - type: object
              required: [message, code]
              properties:
                message: {type: string}
                code: {$ref: "#/components/schemas/Code"}
        code: {$ref: "#/components/schemas/Code"}
        retryable: {type: boolean, description: Whether the same request may succeed later.}
    LineError:
      type: object
      description: A line of JSON Lines for a row that got no result.
      required: [id, error, code]
      properties:
        id: {description: "The row's id as it was sent, or null."}
        error: {type: string}
        code: {$ref: "#/components/schemas/Code"}
    Code:
      type: string
      description: Each response explains its codes.
      enum:
        [invalid_json, invalid_request, invalid_row, invalid_question, invalid_text,
         unknown_decision, not_learned, wrong_fields, not_found,
         method_not_allowed, unsupported_media_type,
         body_too_large, too_many_rows, too_many_tokens, too_slow, caller_left, overloaded,
         deadline_exceeded, unavailable, non_finite_logits, engine_failed]

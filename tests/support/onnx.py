"""all-MiniLM-L6-v2 in ONNX Runtime, which shares no code with our converter or with llama.cpp."""

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

_REPOSITORY, _COMMIT = "Xenova/all-MiniLM-L6-v2", "751bff37182d3f1213fa05d7196b954e230abad9"


class OnnxMiniLm:
    def __init__(self, threads: int, *, int8: bool = False) -> None:
        model, tokenizer = (
            hf_hub_download(_REPOSITORY, name, revision=_COMMIT)
            for name in (f"onnx/model{'_quantized' * int8}.onnx", "tokenizer.json")
        )
        self._tokenizer = Tokenizer.from_file(tokenizer)
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self._session = onnxruntime.InferenceSession(model, options)

    def embed(self, text: str, *, first: bool = False) -> NDArray[np.float32]:
        """The mean of the tokens' states, or the `first` token's state, at length 1."""
        ids = np.array([self._tokenizer.encode(text).ids])
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        mean = self._session.run(None, inputs)[0][0][: 1 if first else None].mean(axis=0)
        return np.asarray(mean / np.linalg.norm(mean))

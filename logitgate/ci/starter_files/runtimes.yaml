# yaml-language-server: $schema=schemas/runtimes.json
# AWS's llama.cpp Deep Learning Containers. Their tags move, so builds use the digest.
# To take a tag's current digest: logitgate pin cpu
# To add the Graviton image, for which no digest is on record: logitgate pin graviton
version: 1
runtimes:
  cpu:
    repository: public.ecr.aws/deep-learning-containers/llama-cpp
    tag: server-sagemaker-cpu-v1
    digest: sha256:1f19c220f5f169228f20cdddca00f4838be22a3a1ce9002bc444006adc3d6d43
  cuda:
    repository: public.ecr.aws/deep-learning-containers/llama-cpp
    tag: server-sagemaker-cuda-v1
    digest: sha256:9f2eb2d9cbdc3172c2046117c4a43401bc95dbabdc3e2aeaa35daa11565c8b36

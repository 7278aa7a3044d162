# yaml-language-server: $schema=schemas/models.json
# To add or roll a model: logitgate pin NAME hf://OWNER/REPO/FILE.gguf
version: 1
models:
  # The default for deployments. It is the file that the AWS sample pins.
  qwen3.5-4b:
    source: hf://bartowski/Qwen_Qwen3.5-4B-GGUF@4168f45a16a1290d65a4ec0fa312ae917a4c15d6/Qwen_Qwen3.5-4B-Q4_K_M.gguf
    sha256: 13c16f426047e2de38cd075bdade4a7bcbc8c774384876f677740cda65f8a983
    bytes: 3013027808
    license: apache-2.0
    prompt: direct-options-v1

  # The next three pins are as other public projects record them, and we have not yet fetched them.
  # A fetch proves or refuses them. The first is a model that was trained to decide.
  h2o-lightning-4b:
    source: hf://h2oai/h2o-lightning-4b-gguf@aba20a244eb1038b8546cd25c2d6046f0c3e4256/h2o-lightning-4b-Q8_0.gguf
    sha256: 4127b2ae7710c3864c21c3d946c316f28a654a53d3a4ba99f383bbcaf2768e81
    bytes: 4482407456
    license: apache-2.0
    prompt: native-v1
  qwen3.5-2b:
    source: hf://bartowski/Qwen_Qwen3.5-2B-GGUF@7d26695454df6de5fbcce2e58681e62dae06ce43/Qwen_Qwen3.5-2B-Q4_K_M.gguf
    sha256: 57a1085840f497d764a7fc5d346922dbde961efb54cc792ea81d694fd846a1d8
    bytes: 1396198496
    license: apache-2.0
    prompt: direct-options-v1
  qwen3.5-0.8b:
    source: hf://bartowski/Qwen_Qwen3.5-0.8B-GGUF@f36b1ea49a332ede8fe5f389bbf5b3575ef71f48/Qwen_Qwen3.5-0.8B-Q4_K_M.gguf
    sha256: fb044e93939a70469c905781334f5de1e6c8b608ced6cbc8c9249bd4127d9526
    bytes: 579615840
    license: apache-2.0
    prompt: direct-options-v1

  # A small model that takes prompts. It reads 512 tokens of English.
  flan-t5-base:
    source: hf://google/flan-t5-base@7bcac572ce56db69c1ea7c8af255c5d7c9672fc2
    sha256: caa53241b52c990e7258ed3dad64063f84e6459ea460f3c6b66d9e1d24d52321
    bytes: 264231168
    license: apache-2.0
    prompt: plain-v1
    convert:
      quantization: q8_0
      inputs:
        config.json:
          sha256: 7c1853dbfa0e4aac093eb109a358b6ab25fe86b7c15185a91322f0ed26f0f940
          bytes: 1404
        model.safetensors:
          sha256: 1dfb70afdcedceb9f9fae2f9b68e004ad934361fb35b9b2bd50b45ea90790fc8
          bytes: 990345061
        tokenizer.json:
          sha256: fe2ebbbbde2985be723e0ce18217853e4020c5e9d35bd07be2c27ab9d3ead57a
          bytes: 2424064
        tokenizer_config.json:
          sha256: 4c55124402e4ce48c7125d04b9af152a125eda9e7c80829f8f99f2ec69f3f68d
          bytes: 2537

  # Its larger relative.
  flan-t5-large:
    source: hf://google/flan-t5-large@0613663d0d48ea86ba8cb3d7a44f0f65dc596a2a
    sha256: 5ae6ecfd3ec60f0809e5c50ccfedb171d39f79a2a9adc0d735f18fd2db879aad
    bytes: 833522304
    license: apache-2.0
    prompt: plain-v1
    convert:
      quantization: q8_0
      inputs:
        config.json:
          sha256: bfa5beeb5a4630a97f043f071b9b5d858c842604cff5db874680f33b56090c8c
          bytes: 662
        model.safetensors:
          sha256: a9dd06ce490f139af36e9eb77dd3758b4fd07a08a73d5a1abe5ff2591e2d388e
          bytes: 3132668804
        tokenizer.json:
          sha256: fe2ebbbbde2985be723e0ce18217853e4020c5e9d35bd07be2c27ab9d3ead57a
          bytes: 2424064
        tokenizer_config.json:
          sha256: 5d19985330a9123285cc583fc60616d083aa9df7435812b5d8bb3e749f435d56
          bytes: 2539

  # A small chat model. logitgate's benchmarks/README.md has its accuracy.
  smollm2-1.7b:
    source: hf://HuggingFaceTB/SmolLM2-1.7B-Instruct@31b70e2e869a7173562077fd711b654946d38674
    sha256: b58836a2bff305a0f4e46b52c36c6dec789ad0032c6161a35fe671aed3607553
    bytes: 1820414080
    license: apache-2.0
    prompt: direct-options-v1
    convert:
      quantization: q8_0
      inputs:
        config.json:
          sha256: 994f50b16abb4ae00880baefe03c10260b5bd608d2bf586f7056ca05a534feea
          bytes: 908
        model.safetensors:
          sha256: f55217be716b6a997b97b9d8d7eb6fad02e00858f5010ec24f64603c3a98a0e8
          bytes: 3422777952
        tokenizer.json:
          sha256: 9ca9acddb6525a194ec8ac7a87f24fbba7232a9a15ffa1af0c1224fcd888e47c
          bytes: 2104556
        tokenizer_config.json:
          sha256: 4ec77d44f62efeb38d7e044a1db318f6a939438425312dfa333b8382dbad98df
          bytes: 3764

  # A real causal model for tests. It decides no better than chance.
  smollm2-135m:
    source: hf://HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac
    sha256: 8cbc2084237d022a12f8f1620d83390284e0f1476169e453920850402197c08b
    bytes: 144810528
    license: apache-2.0
    prompt: direct-options-v1
    convert:
      quantization: q8_0
      inputs:
        config.json:
          sha256: 8eb740e8bbe4cff95ea7b4588d17a2432deb16e8075bc5828ff7ba9be94d982a
          bytes: 861
        model.safetensors:
          sha256: 5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c
          bytes: 269060552
        tokenizer.json:
          sha256: 9ca9acddb6525a194ec8ac7a87f24fbba7232a9a15ffa1af0c1224fcd888e47c
          bytes: 2104556
        tokenizer_config.json:
          sha256: 4ec77d44f62efeb38d7e044a1db318f6a939438425312dfa333b8382dbad98df
          bytes: 3764

  # The demo's model. It embeds English text, and answers learned decisions only.
  minilm-l6:
    source: hf://sentence-transformers/all-MiniLM-L6-v2@1110a243fdf4706b3f48f1d95db1a4f5529b4d41
    sha256: 982722148ad37ab7772e858a47083d99583f39018afbaa022490fd3a904646cf
    bytes: 25282112
    license: apache-2.0
    prompt: embedding-v2
    convert:
      quantization: q8_0
      inputs:
        config.json:
          sha256: 953f9c0d463486b10a6871cc2fd59f223b2c70184f49815e7efbcab5d8908b41
          bytes: 612
        model.safetensors:
          sha256: 53aa51172d142c89d9012cce15ae4d6cc0ca6895895114379cacb4fab128d9db
          bytes: 90868376
        tokenizer.json:
          sha256: be50c3628f2bf5bb5e3a7f17b1f74611b2561a3a27eeab05e5aa30f411572037
          bytes: 466247
        tokenizer_config.json:
          sha256: acb92769e8195aabd29b7b2137a9e6d6e25c476a4f15aa4355c233426c61576b
          bytes: 350
        modules.json:
          sha256: 84e40c8e006c9b1d6c122e02cba9b02458120b5fb0c87b746c41e0207cf642cf
          bytes: 349
        1_Pooling/config.json:
          sha256: 4be450dde3b0273bb9787637cfbd28fe04a7ba6ab9d36ac48e92b11e350ffc23
          bytes: 190
        sentence_bert_config.json:
          sha256: fc1993fde0a95c24ec6c022539d41cf6e2f7c9721e5415d6fb6897472a9cd4b7
          bytes: 53
        config_sentence_transformers.json:
          sha256: 061ca9d39661d6c6d6de5ba27f79a1cd5770ea247f8d46412a68a498dc5ac9f3
          bytes: 116

  # It embeds about 50 languages. logitgate new takes it for cases that are not in English.
  multilingual-minilm:
    source: hf://sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2@e8f8c211226b894fcb81acc59f3b34ba3efd5f42
    sha256: 582a6549eff6d93d32c07cae5d1b43e31be2079b12b5ed2028e71a5e8a557ec2
    bytes: 131850400
    license: apache-2.0
    prompt: embedding-v2
    convert:
      quantization: q8_0
      inputs:
        config.json:
          sha256: 6300193cb75e01cf80c96decef7187dfb33094d97cc1490b7ead6ff134476e4e
          bytes: 645
        modules.json:
          sha256: 8f4b264b80206c830bebbdcae377e137925650a433b689343a63bdc9b3145460
          bytes: 229
        1_Pooling/config.json:
          sha256: 4be450dde3b0273bb9787637cfbd28fe04a7ba6ab9d36ac48e92b11e350ffc23
          bytes: 190
        sentence_bert_config.json:
          sha256: 70f4448f31320443fe3557cacea5abf2dcc4915dda8c80646bec9f3bb0aa5a1f
          bytes: 53
        config_sentence_transformers.json:
          sha256: b8c64b5cece00d8424b4896ea75b512b6008576088497609dfeb6bd63e6d36b8
          bytes: 122
        model.safetensors:
          sha256: eaa086f0ffee582aeb45b36e34cdd1fe2d6de2bef61f8a559a1bbc9bd955917b
          bytes: 470641600
        tokenizer.json:
          sha256: 2c3387be76557bd40970cec13153b3bbf80407865484b209e655e5e4729076b8
          bytes: 9081518
        tokenizer_config.json:
          sha256: 5036ea374ffedd706e3bef33e2e0d6953cb868ef8a490e76e32ba0faa37a6b9b
          bytes: 526

# @package _global_
# A language model: generates and scores text. It reads plain text.
defaults:
  - _self_
  - /cell: lstm
  - /tokenizer: bpe
  - /data: pydoc

data:
  _target_: nlp_lstm.tasks.lm_data.LanguageModelData
  train: null # a file, a folder or a list of them; replaces the preset wholly
  val: null # null splits a part off the training text; none trains on everything
  test: null
  hub: null # a Hugging Face data set id, in place of files
  hub_config: null
  text_column: null
  encoding: utf-8-sig
  batch_size: 32
  bptt: 35
  preset: null
  tokenizer: ${tokenizer}
  bidirectional: ${model.bidirectional}
  pretrained_embeddings: ${model.pretrained_embeddings}
  init_from: ${model.init_from}

model:
  pretrained_embeddings: null # a Hub model, or a GloVe or word2vec text file
  freeze_embeddings: false
  init_from: null # a language model's folder, to go on training
  embedding_size: 256
  hidden_size: 256
  num_layers: 1
  last_hidden_size: null # of the last layer, if it differs
  layer_norm: false # inside the cell
  bidirectional: false
  tie_embeddings: true
  scale_embeddings: true # by the square root of their size, on the way in
  final_norm: true # a layer norm before the softmax
  uniform_start: false # plain uniform weights, in place of orthogonal ones and the forget and unigram biases
  dropout: 0.2 # between layers, and the default of the next two
  input_dropout: null
  output_dropout: null
  locked_dropout: true # one mask for a whole window; false draws one for each step
  recurrent_dropout: 0.0
  weight_dropout: 0.0
  embedding_dropout: 0.0
  activation_penalty: 0.0 # AR
  temporal_penalty: 0.0 # TAR
  backend: auto

trainer:
  max_epochs: 8

tuned:
  adamw: {lr: 5.0e-3, weight_decay: 0.1}

# @package _global_
# A label for each text. It reads a table, or a folder for each class.
defaults:
  - /cell: lstm
  - /tokenizer: word
  - _self_
  - /data: generated_reviews

tokenizer:
  lowercase: true
  min_frequency: 1

data:
  _target_: nlp_lstm.tasks.sentiment_data.ClassifierData
  train: null # a table, a folder with a folder for each class, or a list of them; replaces the preset wholly
  val: null # null splits a part off the training data; none trains on everything
  test: null
  hub: null # a Hugging Face data set id, in place of files
  hub_config: null
  text_column: null # null looks for the usual names
  label_column: null
  max_tokens: null # keeps the start of longer texts, in the saved model too; null reads them whole
  encoding: utf-8-sig
  batch_size: 32
  preset: null
  tokenizer: ${tokenizer}
  pretrained_embeddings: ${model.pretrained_embeddings}
  init_from: ${model.init_from}

model:
  pretrained_embeddings: null # a Hub model, or a GloVe or word2vec text file
  freeze_embeddings: null # null freezes pretrained ones
  init_from: null # the folder of a language model or a classifier
  embedding_size: 64
  embedding_scale: null # how many times faster the table learns under AdamW; null is 2 if it is new, else 0.1
  embedding_spread: 0.2 # the deviation of new embeddings
  class_evidence: true # the model also sees how often each token and pair of tokens occurs in each class
  hidden_size: 64 # of each direction
  num_layers: 1
  bidirectional: true
  layer_norm: false # inside the cell
  chrono: null # the gates start with memories that last up to so many steps; null is a forget bias of 1
  self_attention: false # a layer of it above the recurrent ones
  heads: 4 # of the self-attention
  pooling: max # last, mean, max or attention
  attention: additive # of pooling=attention: additive, dot or general
  dropout: 0.3 # on the input, between layers and before the output
  input_dropout: null # null follows dropout
  locked_dropout: false # true keeps one mask for a whole text
  recurrent_dropout: 0.0
  weight_dropout: 0.0
  embedding_dropout: 0.0 # of whole words
  label_smoothing: 0.0
  class_weights: null # balanced, or by name: {spam: 3}
  backend: auto

trainer:
  max_epochs: 5

tuned:
  adamw: {lr: 5.0e-3, weight_decay: 0.1}

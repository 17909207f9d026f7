# @package _global_
# A tag for each word: parts of speech, named entities. It reads CoNLL files.
defaults:
  - _self_
  - /cell: lstm
  - /tokenizer: uncased
  - /data: travel

data:
  _target_: nlp_lstm.tasks.tagging_data.TaggingData
  train: null # CoNLL-U, CoNLL columns or token lists: a file, a folder or a list; replaces the preset wholly
  val: null # null splits a part off the training data; none trains on everything
  test: null
  hub: null # a Hugging Face data set id, in place of files
  hub_config: null
  text_column: null # a name, or in a CoNLL file a number from 1
  label_column: null
  tag_names: null # what the tags 0, 1, 2, ... stand for
  entities: null # whether tags such as B-PER spell entities; null decides from the tags
  allow_unseen_tags: false # true counts a tag that training lacks as a miss, rather than refusing it
  encoding: utf-8-sig
  batch_size: null # 32, or down to 8 for fewer than about 1,500 sentences
  preset: null
  tokenizer: ${tokenizer}
  pretrained_embeddings: ${model.pretrained_embeddings}
  init_from: ${model.init_from}

model:
  pretrained_embeddings: null # a Hub model, or a GloVe or word2vec text file
  freeze_embeddings: null # null freezes pretrained embeddings only
  init_from: null # the folder of a language model or a tagger
  output: auto # softmax or crf; auto takes the CRF for entities
  embedding_size: 100
  character_embedding_size: 32
  character_hidden_size: 64
  hidden_size: 128
  num_layers: 1
  layer_norm: false # inside the cell
  bidirectional: true
  dropout: 0.25 # between layers and before the output, and the default of the next
  input_dropout: null
  locked_dropout: false # true keeps one mask for a whole sentence
  recurrent_dropout: 0.0
  weight_dropout: 0.0
  embedding_dropout: 0.3 # drops whole words, which leaves their characters
  backend: auto

trainer:
  max_epochs: 12

tuned:
  adamw: {lr: 8.0e-3, weight_decay: 0.1}

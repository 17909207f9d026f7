# @package _global_
# Translates texts, or captions frames. It reads aligned files or a table.
defaults:
  - /cell: lstm
  - /tokenizer: bpe4k
  - _self_
  - /data: generated_dates

data:
  _target_: nlp_lstm.tasks.seq2seq_data.seq2seq_data
  train: null # aligned files, [train.de,train.en], or tables; replaces the preset wholly
  val: null # null splits a part off the training data; none trains on everything
  test: null
  hub: null # a Hugging Face data set id, in place of files
  hub_config: null
  source_column: null # or a language in a nested `translation` column; null looks for the usual names
  target_column: null
  joint_vocabulary: ${model.share_embeddings} # one tokenizer for both sides
  max_tokens: 256 # pairs with a longer side are left out of training, never of evaluation; null keeps all
  source_kind: auto # text or frames; auto takes a column of .npy or audio paths for frames
  # The next six are for frames.
  id_column: null # of a long table, which has a row for each frame
  time_column: null # of a long table: what orders the frames
  feature_columns: null # of a long table; null takes all the other columns
  stack: null # frames joined into one step; null is 2 for audio, else 1
  mel_bands: null # of audio; null is 40
  highest_frequency: null # of audio, in Hz; null is half the lowest sample rate in training, at most 8000
  encoding: utf-8-sig
  batch_size: 64 # pairs
  batch_tokens: null # target tokens, in place of batch_size
  val_beam_size: null # null follows model.beam_size; 1 validates faster
  preset: null
  tokenizer: ${tokenizer}
  pretrained_embeddings: ${model.pretrained_embeddings}
  init_from: ${model.init_from}

model:
  pretrained_embeddings: null # for the source side: a Hub model, or a GloVe or word2vec text file
  freeze_embeddings: null # of the source side; null freezes pretrained ones
  init_from: null # the folder of a translator, or of a language model of the source language
  embedding_size: 256
  embedding_scale: 1.0 # how many times faster the tables learn under AdamW
  embedding_spread: 0.1 # the deviation of new embeddings
  hidden_size: 256 # of the decoder, and of each direction of the encoder
  num_layers: 1
  bidirectional: true
  layer_norm: false # inside the cell
  attention: general # additive, dot or general
  input_feeding: true # the decoder also reads its own last output vector
  tie_embeddings: true # the target table is the output weight
  share_embeddings: false # one table for both sides
  dropout: 0.2
  input_dropout: null # null follows dropout
  locked_dropout: false # true keeps one mask for a whole sentence
  recurrent_dropout: 0.0
  weight_dropout: 0.0
  embedding_dropout: 0.0 # of whole words
  label_smoothing: 0.1
  backend: auto
  select_by: bleu # the validation metric that picks the best model: loss, bleu, chrf or exact_match
  # The search, which the model keeps as its default.
  beam_size: 5
  length_penalty: 1.0 # 0 ranks by log-probability alone
  no_repeat_ngram: 0 # no run of this many tokens comes twice
  max_length: null # in tokens; null follows from the length of the source

trainer:
  max_epochs: 6

tuned:
  adamw: {lr: 3.0e-3, weight_decay: 0.1}

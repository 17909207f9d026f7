# @package _global_
# Speech to text. It reads a table of audio files and their transcripts.
defaults:
  - /cell: lstm
  - /tokenizer: char
  - _self_
  - /data: generated_speech

data:
  _target_: nlp_lstm.tasks.transcribe_data.TranscriberData
  train: null # a table, or a list of them; replaces the preset wholly
  val: null # null splits a part off the training data; none trains on everything
  test: null
  text_column: null # null looks for the usual names, as for the next three
  path_column: null # of a manifest: audio or .npy files, relative to it
  id_column: null # of a long table, which has a row for each frame
  time_column: null # of a long table: what orders the frames
  feature_columns: null # of a long table; null takes all the other columns
  stack: null # frames joined into one step; null is 2 for audio, else 1
  mel_bands: null # of audio; null is 40
  highest_frequency: null # of audio, in Hz; null is half the lowest sample rate in training, at most 8000
  encoding: utf-8-sig
  batch_size: 16
  preset: null
  tokenizer: ${tokenizer}
  init_from: ${model.init_from}

model:
  init_from: null # the folder of a transcriber
  embedding_size: 128 # what each step is projected to
  hidden_size: 128 # of each direction
  num_layers: 3
  bidirectional: true
  layer_norm: true # inside the cell
  dropout: 0.2 # on the projected input, between layers and before the output
  input_dropout: null # null follows dropout
  locked_dropout: false # true keeps one mask for a whole recording
  recurrent_dropout: 0.0
  weight_dropout: 0.0
  embedding_dropout: 0.0 # of whole steps
  backend: auto

trainer:
  max_epochs: 30

tuned:
  adamw: {lr: 3.0e-3, weight_decay: 0.1}

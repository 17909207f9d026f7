# @package _global_
# Continues series of numbers. It reads a table with a row for each step.
defaults:
  - _self_
  - /cell: lstm
  - /data: generated_visits

data:
  _target_: nlp_lstm.tasks.forecast_data.ForecastData
  train: null # a table, a text file of values, a folder or a list of them; replaces the preset wholly
  val: null # null splits the end off the training data; none trains on everything
  test: null # null splits one off too, if data.val is split off; none does without
  split: [0.7, 0.15, 0.15] # training, validation and test, in the order of time: shares, or numbers of rows
  hub: null # a Hugging Face data set id, in place of files
  hub_config: null
  lookback: null # the steps that the model reads; null is four horizons or seasons
  horizon: null # the steps that it forecasts; null is one season
  season: null # the period of the seasonal baseline; null follows the dates, or else the values
  target_columns: null # a name or a list; null takes every column of numbers
  date_column: null # null looks for one; none takes the rows as they come
  series_column: null # where a column says which series each row belongs to
  duplicates: error # other values on the same date: error, mean, sum or last
  decimal: null # point or comma; needed only where every value is like 1,234
  date_order: null # dmy, mdy or ymd; needed only where the dates leave it open
  encoding: utf-8-sig
  batch_size: 32
  min_batches: 32 # an epoch goes over a short series several times, to have about this many
  preset: null

model:
  segment_length: null # the steps read at once; null is a season, or the root of data.lookback
  centre: last # what is taken off each window and added to its forecast: last, mean or none
  rescale: true # each window is also divided by its own deviation
  season_profile: false # learn each column's usual value at each place in the season; needs dates in every input
  embedding_size: 32 # of a segment
  hidden_size: 64
  num_layers: 1
  bidirectional: false
  layer_norm: false # inside the cell
  loss: mae # mae aims at the median, and mse at the mean
  dropout: 0.1 # between layers and before the output
  recurrent_dropout: 0.0
  weight_dropout: 0.0
  embedding_dropout: 0.0 # on the embedded segments
  backend: auto

trainer:
  max_epochs: 10

tuned:
  adamw: {lr: 5.0e-3, weight_decay: 0.1}

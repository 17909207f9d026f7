# @package model
cell: rnn

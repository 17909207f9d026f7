# @package model
cell: gru

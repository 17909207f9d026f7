# @package model
cell: lstm

# @package model
cell: lstm1997

#!/bin/sh
# Kaggle's Brain Tumor MRI Dataset: kaggle_four_class.sh DOWNLOAD
# Its Training/ and Testing/ folders are used as they are. This lists its near-copies.
set -eu

neurofed check --plan slices -- "${1:?usage: kaggle_four_class.sh DOWNLOAD}"

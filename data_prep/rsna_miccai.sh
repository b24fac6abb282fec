#!/bin/sh
# The RSNA-MICCAI download to labelled NIfTI cases: rsna_miccai.sh DOWNLOAD OUT
# DOWNLOAD is the unpacked archive, with train/ and train_labels.csv.
set -eu
download=${1:?usage: rsna_miccai.sh DOWNLOAD OUT} out=${2:?usage: rsna_miccai.sh DOWNLOAD OUT}

# A failed series should not keep the others from being checked.
status=0
neurofed convert -- "$download/train" "$out" || status=$?
[ -e "$out/train_labels.csv" ] || cp -- "$download/train_labels.csv" "$out/"
neurofed check -- "$out"
exit $status

#!/bin/sh
# Kaggle's Br35H set to class folders: kaggle_br35h.sh DOWNLOAD OUT
# Only yes/ and no/ are classes. pred/ has no labels, and Br35H-Mask-RCNN/ is for another task.
set -eu
download=${1:?usage: kaggle_br35h.sh DOWNLOAD OUT} out=${2:?usage: kaggle_br35h.sh DOWNLOAD OUT}

mkdir -- "$out"
# neurofed skips hidden folders, so an interrupted copy is never taken for a data set.
cp -R -- "$download/yes" "$out/.tumor"
cp -R -- "$download/no" "$out/.notumor"
mv -- "$out/.tumor" "$out/tumor"
mv -- "$out/.notumor" "$out/notumor"
echo "Train with: neurofed sim --plan slices --data $out"

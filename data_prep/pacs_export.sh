#!/bin/sh
# A PACS export and its label sheet to NIfTI cases: pacs_export.sh EXPORT SHEET OUT
# Run it again after adding scans or editing OUT/choices.csv: it does only what is new.
set -eu
usage="usage: pacs_export.sh EXPORT SHEET OUT"
scans=${1:?$usage} sheet=${2:?$usage} out=${3:?$usage}

# A failed series should not keep the others from being checked.
status=0
neurofed convert -- "$scans" "$out" || status=$?
neurofed check --labels "$sheet" -- "$out"
exit $status

#!/bin/sh
# BraTS cases to tumour and no-tumour slices: brats_nifti.sh BRATS OUT [SEQUENCE]
# As whole cases they need no conversion: `neurofed check BRATS --labels SHEET` reads them.
set -eu
usage="usage: brats_nifti.sh BRATS OUT [SEQUENCE]"

neurofed slice --plane axial --sequence "${3:-FLAIR}" -- "${1:?$usage}" "${2:?$usage}"

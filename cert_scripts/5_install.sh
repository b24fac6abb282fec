#!/bin/sh
# Site: install the signed certificate: 5_install.sh CERTIFICATE
set -eu
neurofed certs install "$@"

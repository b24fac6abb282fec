#!/bin/sh
# Site: make a key and a request: 3_request.sh SITE
set -eu
neurofed certs request "$@"

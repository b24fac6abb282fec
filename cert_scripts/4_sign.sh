#!/bin/sh
# Admin: sign a site's request: 4_sign.sh REQUEST SITE
set -eu
neurofed certs sign "$@"

#!/bin/sh
# Admin: sign a site's key again before it expires: 6_renew.sh SITE
set -eu
neurofed certs renew "$@"

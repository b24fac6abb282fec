#!/bin/sh
# Admin: refuse a site's keys from now on: 7_revoke.sh SITE
set -eu
neurofed certs revoke "$@"

#!/bin/sh
# Admin, once: create the authority.
set -eu
neurofed certs create-ca "$@"

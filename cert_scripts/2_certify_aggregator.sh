#!/bin/sh
# Admin: give the aggregator on this machine a certificate for the plan's agg_addr.
set -eu

# The request never leaves this machine, so nobody needs to read its fingerprint out.
made=$(neurofed certs request --aggregator)
request=$(echo "$made" | sed -n 's/^Send \(.*\.csr\) .*/\1/p')
neurofed certs sign "$request" --aggregator --fingerprint "${made##*Fingerprint: }" "$@"
neurofed certs install "${request%.csr}.crt"

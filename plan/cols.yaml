# The sites that may join. Each name must be the common name in that site's certificate.
collaborators: []

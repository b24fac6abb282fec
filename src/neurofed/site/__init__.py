"""Code that runs at a hospital. All that leaves a site is computed here."""

"""The names of what `convert` writes beside the volumes."""

REPORT = "conversion.csv"
CHOICES = "choices.csv"
REPLACED = ".replaced"

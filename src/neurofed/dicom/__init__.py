"""From a folder of DICOM files to one NIfTI volume a series."""

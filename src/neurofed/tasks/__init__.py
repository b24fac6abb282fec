"""What is learned from which data. Each task is a folder, behind one interface."""

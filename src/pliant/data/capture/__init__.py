"""Captures: folders of colour and depth video, read and written frame by frame."""

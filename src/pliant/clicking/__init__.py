"""A local web page on which the user marks the object, the hands and the corners in a first frame."""

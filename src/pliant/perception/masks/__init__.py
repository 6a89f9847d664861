"""Which pixels are the object and which the hand, from clicks in one frame."""

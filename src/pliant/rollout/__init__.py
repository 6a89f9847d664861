"""Runs any model on windows of episodes. Tracking, fitting and prediction all go through it."""

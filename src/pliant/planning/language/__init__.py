"""Goals from natural language: a command -> a program of `Intent`s -> a goal for each stage.

command        `Command`, the goal, and `understand`, the parsers' entry point
schema         `Intent`, and the `Vocabulary` that validates a program; wording says an intent in English
phrases        tags every word, from the lexicon, nouns and quantities; clauses groups the phrases
grammar        the default parser, with rules and fold_rule
models         language models as parsers, with prompt, examples, paraphrases and chat_api
faithfulness   checks a model's program against the command's words
stages         a program's goals, from the geometry in layout, poses and folds
"""

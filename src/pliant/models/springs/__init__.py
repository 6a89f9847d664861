"""The `springs` model: springs, beams and volumes, held by clamps and grippers."""

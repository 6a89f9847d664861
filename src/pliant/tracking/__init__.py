"""From a capture to an episode: by depth (`pliant.perception`), or by physics where there is only `color`."""

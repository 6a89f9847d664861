"""A bag's topics and messages, through the `rosbags` library."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from pliant.data.extras import from_extra
from pliant.data.formats.sources import reading
from pliant.data.text import listing
from pliant.errors import InputError

_KIND = "a ROS bag"


class Bag:
    """An open bag.

    Attributes:
        types: Of each topic that has messages, without its package.
    """

    def __init__(self, label: str, reader: Any) -> None:
        self.label, self._reader = label, reader
        self._topics = {
            name: own for name, own in sorted(reader.topics.items()) if own.msgcount and own.msgtype
        }
        self.types = {name: own.msgtype.rpartition("/")[2] for name, own in self._topics.items()}

    def describe(self) -> list[tuple[str, str]]:
        seconds = max(self._reader.duration, 1) / 1e9
        return [
            (name, f"{own.msgtype.replace('/msg/', '/')}, {own.msgcount:,} in {seconds:.3g} s")
            for name, own in self._topics.items()
        ]

    def of_type(self, *types: str) -> list[str]:
        return [name for name, own in self.types.items() if own in types]

    def find(self, name: str, *types: str) -> str | None:
        """The topic of that name, with or without its first slash."""
        return next(
            (each for each in self.of_type(*types) if each.lstrip("/") == name.strip().lstrip("/")), None
        )

    def require(self, name: str, option: str, *types: str) -> str:
        if (topic := self.find(name, *types)) is None:
            raise InputError(
                f"{self.label}: {option} is {name!r}. Choose from: {listing(self.of_type(*types))}."
            )
        return topic

    def messages(self, topics: Iterable[str]) -> Iterator[tuple[str, int, Any]]:
        """Each with its topic and its stamp in ns. One with no stamp gets the time of its recording."""
        connections = [each for topic in topics for each in self._topics[topic].connections]
        with closing(self._reader.messages(connections)) as stream:
            while connections:
                with reading(self.label, _KIND):
                    if (found := next(stream, None)) is None:
                        return
                    connection, recorded, content = found
                    message = self._reader.deserialize(content, connection.msgtype)
                    stamp = stamp_of(message) if hasattr(message, "header") else 0
                yield connection.topic, stamp or recorded, message

    def first(self, topic: str) -> Any:
        for _, _, message in self.messages([topic]):
            return message
        raise InputError(
            f"{self.label}: is damaged, since the messages that it lists for {topic} are missing."
        )


def stamp_of(message: Any) -> int:
    """Nanoseconds."""
    return int(message.header.stamp.sec) * 10**9 + int(message.header.stamp.nanosec)


def frame_name(text: str) -> str:
    """ROS 1 allowed a slash in front."""
    return text.strip().lstrip("/")


@contextmanager
def open_bag(path: Path) -> Iterator[Bag]:
    readers, types = (
        from_extra(f"rosbags.{name}", "ros", "Reading a bag") for name in ("highlevel", "typesys")
    )
    with reading(path, _KIND):
        # Bags of ROS 2 before Iron do not define their messages.
        reader = readers.AnyReader([path], default_typestore=types.get_typestore(types.Stores.ROS2_HUMBLE))
        reader.open()
    try:
        with reading(path, _KIND):
            bag = Bag(str(path), reader)
        yield bag
    except AttributeError as error:
        raise InputError(f"{path}: defines a standard message in a way of its own ({error}).") from error
    finally:
        reader.close()

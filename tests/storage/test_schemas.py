"""The records that name what files hold. tests/stored/ shows that released keys stay readable."""

import dataclasses
from pkgutil import resolve_name

import pytest

from kgp_rl.storage.schemas import RECORDS, pack

NOT_STORED = {"controller_state": {"decisions"}, "physics": {"function"}}


@pytest.mark.parametrize("kind", RECORDS)
def test_a_record_has_a_key_for_each_field_of_its_class(kind):
    record = RECORDS[kind]
    fields = {field.name for field in dataclasses.fields(resolve_name(record.path))}
    assert sorted(record.fields.values()) == sorted(fields - NOT_STORED.get(kind, set()))


def test_a_class_without_a_record_is_named():
    @dataclasses.dataclass
    class WarmStart:
        controls: list

    with pytest.raises(TypeError, match=r"WarmStart cannot be saved\. Give it a Record"):
        pack(WarmStart([]))

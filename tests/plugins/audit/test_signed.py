"""What a plugin may rely on when it reads the log, though others can write to the store."""

import pytest

from hookhost import HookhostError
from hookhost.testing import make_host
from hookhost_audit import Audit


async def test_only_records_under_the_signed_head_count_and_none_can_be_hidden():
    async with make_host(Audit) as host:
        audit, read, write = host.plugins["audit"], host.store.read, host.store.write
        ids = await write(lambda t: [audit.append(t, "a.b", {"n": f"n{n}"}) for n in range(12)])
        assert (await write(lambda t: audit.signed(t, ids[3])))["data"] == {"n": "n3"}
        assert await read(lambda t: audit.signed(t, "none")) is None
        for start in range(14):
            found, size = await read(lambda t, start=start: audit.signed_since(t, start, '"n7"'))
            assert ([each["id"] for each in found], size) == ([ids[7]] * (start <= 8), 13)

        await write(lambda t: t.execute("UPDATE audit_log SET id = '', type = '' WHERE position=8"))
        assert (await read(lambda t: audit.signed_since(t, 1, '"n7"')))[0][0]["id"] == ids[7]

        await write(lambda t: t.execute("UPDATE audit_log SET record = replace(record, 'n3', 'x')"))
        assert await read(lambda t: audit.signed(t, ids[3])) is None
        with pytest.raises(HookhostError, match="does not fit"):
            await read(lambda t: audit.signed_since(t, 1, '"n7"'))

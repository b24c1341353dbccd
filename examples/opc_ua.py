"""The loop against an OPC UA server, which here simulates a room on 127.0.0.1.

    pip install asyncua
    python examples/opc_ua.py

The room's own PI acts while `Remote` is off, and the agent learns from it. Then it takes over.
"""

import asyncio
import math

import gymnasium
from asyncua import Client, Server, ua
from gymnasium.spaces import Box

import kgp_rl.envs  # noqa: F401
from kgp_rl import Status, Tracking, make_agent

READINGS = "TT101", "SP101", "Outside"
TAGS = *READINGS, "Heater", "Demand", "Remote", "Scan", "Answered"
TAKEOVER_STEP = 300
STEPS = 400


async def simulate(server: Server, nodes: dict) -> None:
    """The plant. It waits for each scan's answer, where a real one would follow its clock."""
    room = gymnasium.make("kgp_rl/Room-v0").unwrapped
    seen, _ = room.reset(seed=0)
    pi = room.controller()
    for scan in range(STEPS + 1):
        for tag, value in zip((*READINGS, "Heater"), (*seen, *room.applied), strict=True):
            lost = tag == "TT101" and scan % 50 == 49
            quality = ua.StatusCodes.BadSensorFailure if lost else ua.StatusCodes.Good
            data = ua.DataValue(ua.Variant(float(value)), ua.StatusCode(quality))
            await server.write_attribute_value(nodes[tag].nodeid, data)
        await nodes["Scan"].write_value(float(scan))
        while await nodes["Answered"].read_value() != scan:
            await asyncio.sleep(0.001)
        action = pi(seen, scan)
        if await nodes["Remote"].read_value():
            action = [await nodes["Demand"].read_value()]
        seen = room.step(action)[0]


async def read(node) -> float:
    """A value of bad quality is a missing reading."""
    data = await node.read_data_value(raise_on_bad_status=False)
    return data.Value.Value if data.StatusCode.is_good() else math.nan


async def control(url: str, namespace: int) -> None:
    agent = make_agent(
        Box(-math.inf, math.inf, (3,)),
        Box(0, 8, (1,)),
        horizon=None,
        agent="auto",
        objective=Tracking(sensors=[0], setpoints=[1]),
        exogenous=[1, 2],
        move_penalty=0.02,
        deadline=0.1,
    )
    async with Client(url) as client:
        nodes = {tag: client.get_node(ua.NodeId(tag, namespace)) for tag in TAGS}
        before = None
        errors = []
        remote = False
        for step in range(STEPS):
            while await nodes["Scan"].read_value() != step:
                await asyncio.sleep(0.001)
            seen = [await read(nodes[tag]) for tag in READINGS]
            applied = [await nodes["Heater"].read_value()]
            if before:
                agent.observe(before, applied, 0.0, seen, step=step - 1)
            if step == TAKEOVER_STEP:
                print(agent.report())
                agent.plan()  # the simulation outruns the fits in the background
                remote = True
            action = agent.act(seen, step, applied=applied)
            await nodes["Demand"].write_value(float(action[0]))
            await nodes["Remote"].write_value(float(remote and Status.HELD not in agent.status))
            await nodes["Answered"].write_value(float(step))
            if remote and not math.isnan(seen[0]):
                errors.append(abs(seen[0] - seen[1]))
            before = seen
    print(f"In control, the median error was {sorted(errors)[len(errors) // 2]:.2f} K.")


async def main() -> None:
    server = Server()
    await server.init()
    server.set_endpoint("opc.tcp://127.0.0.1:0")
    server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
    namespace = await server.register_namespace("room")
    nodes = {}
    for tag in TAGS:
        first = -1.0 if tag in ("Scan", "Answered") else 0.0
        nodes[tag] = await server.nodes.objects.add_variable(ua.NodeId(tag, namespace), tag, first)
        await nodes[tag].set_writable(tag in ("Demand", "Remote", "Answered"))
    async with server:
        plant = asyncio.create_task(simulate(server, nodes))
        await control(f"opc.tcp://127.0.0.1:{server.bserver.port}", namespace)
        plant.cancel()


if __name__ == "__main__":
    asyncio.run(main())

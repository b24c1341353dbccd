defaults: [/schema/agent@_here_, _self_]
name: lsvi_ucb

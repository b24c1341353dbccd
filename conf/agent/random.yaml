defaults: [/schema/agent@_here_, _self_]
name: random

defaults: [/schema/auto@_here_, _self_]
name: auto

defaults: [/schema/log@_here_, _self_]
name: log

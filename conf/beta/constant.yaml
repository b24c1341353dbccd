defaults: [/schema/constant@_here_, _self_]
name: constant

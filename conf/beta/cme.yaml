defaults: [/schema/cme@_here_, _self_]
name: cme

defaults: [/schema/scaled@_here_, _self_]
name: scaled

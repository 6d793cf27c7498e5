package pqwg.app.screens

import android.content.res.ColorStateList
import android.graphics.drawable.GradientDrawable
import android.graphics.drawable.RippleDrawable
import android.view.LayoutInflater
import android.view.View
import android.view.ViewGroup
import android.widget.BaseAdapter
import android.widget.Button
import android.widget.CompoundButton
import android.widget.ImageView
import android.widget.ListView
import android.widget.TextView
import pqwg.app.R
import pqwg.app.Tone

/** Draws items in a list. */
class ItemAdapter(private val list: ListView) : BaseAdapter() {
    private var items: List<Item> = emptyList()

    /** Views change in place where they can, so that a ticking counter disturbs no tap and no screen reader. */
    fun show(next: List<Item>) {
        val isSameShape = next.map(Item::layout) == items.map(Item::layout)
        items = next
        if (!isSameShape || list.isLayoutRequested) return notifyDataSetChanged()
        repeat(list.childCount) { getView(list.firstVisiblePosition + it, list.getChildAt(it), list) }
    }

    override fun getCount(): Int = items.size

    override fun getItem(position: Int): Item = items[position]

    override fun getItemId(position: Int): Long = position.toLong()

    override fun getViewTypeCount(): Int = LAYOUTS.size

    override fun getItemViewType(position: Int): Int = LAYOUTS.indexOf(items[position].layout)

    override fun getView(position: Int, recycled: View?, parent: ViewGroup): View {
        val item = items[position]
        val view = recycled ?: LayoutInflater.from(list.context).inflate(item.layout, parent, false)
        when (item) {
            is Item.Text -> (view as TextView).say(item.text)
            is Item.Action -> bindAction(view.requireViewById(R.id.button), item)
            is Item.Row -> bindRow(view, item, joins(item, position - 1), joins(item, position + 1))
        }
        return view
    }

    private fun joins(row: Item.Row, position: Int): Boolean =
        !row.isBanner && (items.getOrNull(position) as? Item.Row)?.isBanner == false

    private fun bindAction(button: Button, action: Item.Action) {
        button.say(action.text)
        button.backgroundTintList = color(if (action.isMain) R.color.accent else R.color.good)
        button.setTextColor(color(if (action.isMain) R.color.on_accent else R.color.on_good))
        button.setOnClickListener { action.onClick() }
    }

    private fun bindRow(view: View, row: Item.Row, joinsAbove: Boolean, joinsBelow: Boolean) {
        val (fill, ink, quietInk) = when (row.tone) {
            Tone.PLAIN -> listOf(R.color.card, R.color.text, R.color.quiet)
            Tone.GOOD -> listOf(R.color.good, R.color.on_good, R.color.on_good)
            Tone.BAD -> listOf(R.color.bad, R.color.on_bad, R.color.on_bad)
        }
        view.setPadding(0, 0, 0, dp(if (joinsBelow) 2 else 8))
        view.requireViewById<View>(R.id.card).apply {
            val look = Triple(fill, joinsAbove, joinsBelow)
            if (tag != look) background = card(fill, joinsAbove, joinsBelow)
            tag = look
            setOnClickListener(row.onClick?.let { act -> View.OnClickListener { act() } })
            isClickable = row.onClick != null
            accessibilityLiveRegion =
                if (row.isBanner) View.ACCESSIBILITY_LIVE_REGION_POLITE else View.ACCESSIBILITY_LIVE_REGION_NONE
        }
        view.requireViewById<View>(R.id.words).apply {
            dp(if (row.isBanner) 20 else 12).let { setPadding(0, it, 0, it) }
        }
        view.requireViewById<TextView>(R.id.title).apply {
            say(row.title)
            setTextColor(color(ink))
            textSize = if (row.isBanner) 20f else 17f
        }
        view.part<TextView>(R.id.detail, row.detail != null).apply {
            say(row.detail.orEmpty())
            setTextColor(color(quietInk))
        }
        // With a large font, the words need the room.
        val hasIcon = row.icon != null && list.resources.configuration.fontScale < 1.5f
        view.part<ImageView>(R.id.icon, hasIcon || row.picture != null).apply {
            imageTintList = row.icon?.let { color(quietInk) }
            setImageDrawable(row.icon?.let(context::getDrawable) ?: row.picture?.invoke())
        }
        bindControl(view, row.control)
    }

    private fun bindControl(view: View, control: Control?) {
        view.part<View>(R.id.busy, control is Control.Busy)
        view.part<CompoundButton>(R.id.tick, control is Control.Tick).isChecked =
            control is Control.Tick && control.isOn
        view.part<CompoundButton>(R.id.choice, control is Control.Choice).isChecked =
            control is Control.Choice && control.isOn
        val toggle = view.part<CompoundButton>(R.id.toggle, control is Control.Toggle)
        toggle.setOnCheckedChangeListener(null)
        if (control is Control.Toggle) {
            toggle.contentDescription = control.name
            toggle.isChecked = control.isOn
            toggle.setOnCheckedChangeListener { _, isOn -> control.onChange(isOn) }
        }
    }

    private fun card(fill: Int, joinsAbove: Boolean, joinsBelow: Boolean): RippleDrawable {
        val (top, bottom) = listOf(joinsAbove, joinsBelow).map { dp(if (it) 4 else 22).toFloat() }
        val shape = GradientDrawable()
        shape.color = color(fill)
        shape.cornerRadii = FloatArray(8) { if (it < 4) top else bottom }
        return RippleDrawable(color(R.color.outline).withAlpha(64), shape, null)
    }

    private fun <T : View> View.part(id: Int, isShown: Boolean): T =
        requireViewById<T>(id).apply { visibility = if (isShown) View.VISIBLE else View.GONE }

    /** Setting the same text would have it announced again. */
    private fun TextView.say(words: String) {
        if (text.toString() != words) text = words
    }

    private fun color(id: Int): ColorStateList = list.context.getColorStateList(id)

    private fun dp(count: Int): Int = (count * list.resources.displayMetrics.density).toInt()

    private companion object {
        val LAYOUTS = listOf(R.layout.heading, R.layout.note, R.layout.log_line, R.layout.action, R.layout.row)
    }
}
